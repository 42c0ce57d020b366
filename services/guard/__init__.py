"""The guard: if no pixel of a person reaches the store, no query can find them.

Nothing derived from a person's pixels is stored, and a stage that fails stores nothing.

Read it in this order. The first three modules are in lower layers, because previews, anonymization and
audits share them.

    perception/person_thresholds.py  every threshold on the detector's person score
    perception/image_detection.py    the detection passes that a photo or a query image gets
    redaction/person_regions.py      which boxes are people, and which objects they wear, hold or carry
    cropping.py                      cropping an object, and masking the people in the crop
    view_selection.py                choosing the few crops that represent an object
    track_filter.py                  the rules for video: a track that was ever a person yields nothing
    photo_filter.py                  the rules for a single image, whether indexed or used as a query
    person_classifier.py             the second, independent check, on each crop's embedding
    privacy_guard.py                 `PrivacyGuard`, the only source of the `ClearedView`s that the store
                                     and the search accept
    text_filter.py                   refusing text queries that describe a person
    text_training.py                 training the classifiers that `text_filter.py` loads

Every threshold here is a constant. So are those of `perception`, which decides where and at what scale the
detector runs, and who is tracked. Settings change only which frames are sampled.
"""
