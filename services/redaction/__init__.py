"""Which pixels belong to a person, and masking them in frames and clips.

person_regions.py   `compute_redaction_regions`, the one definition of what is masked
frame_redaction.py  `FrameRedactor`, which applies it to each frame of a video
previews.py         the masked stills and clips that show a sighting in its context
"""
