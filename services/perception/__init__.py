"""Detection, segmentation, motion analysis and tracking in images and video."""
