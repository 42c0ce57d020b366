"""From files to stored sightings."""
