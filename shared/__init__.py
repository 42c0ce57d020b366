"""What every service needs: records, geometry, media and model execution. It imports no service."""
