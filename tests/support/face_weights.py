"""dlib's two model files. Their package is located but not imported, because it needs the retired pkg_resources."""

from importlib.metadata import distribution
from pathlib import Path

_MODEL_DIRECTORY = Path(str(distribution("face_recognition_models").locate_file("face_recognition_models/models")))
LANDMARKS = _MODEL_DIRECTORY / "shape_predictor_5_face_landmarks.dat"
RESNET = _MODEL_DIRECTORY / "dlib_face_recognition_resnet_model_v1.dat"
