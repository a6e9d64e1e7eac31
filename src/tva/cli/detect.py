"""`tva detect`: score videos with a fitted attack detector, or fit one on clean videos."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable

from pydantic import ValidationError

from tva.defences.fitted import EncoderSource, FeatureExtractionConfig, FittedDetector
from tva.defences.inspection import Inspector, VideoSignals, fit_on_clean_videos, load_cached_encoder
from tva.defences.verdict import Verdict
from tva.encoders.hub import get_revision, is_import_path, locate_encoder
from tva.errors import TvaError
from tva.executables import ensure_executable
from tva.reporting.timeline import write_timeline
from tva.storage.files import resolve_model_path
from tva.study.attack_detection import AttackDetectionConfig
from tva.study.base import format_validation_error
from tva.study.faces import FACE_SIZE
from tva.study.sampling import Sampling

FIT_OPTIONS = ("encoder", "family", "faces", "kind", "length", "size", "stride", "false_alarms")


def main(arguments: Namespace) -> int:
    """Return the exit status: 1 if a video is unreadable, and otherwise 0."""
    if arguments.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise TvaError(f"--plot takes a .png, .pdf or .svg file, not {arguments.plot}")
    if missing := [str(video) for video in arguments.videos if not video.is_file()]:
        raise TvaError(f"these are not files: {', '.join(missing)}")
    ensure_executable("ffmpeg")
    verdicts = _fit_detector(arguments) if arguments.fit else _score_videos(arguments)
    if arguments.json:
        print(json.dumps([verdict.to_dict() for verdict in verdicts], indent=2))
    if traces := {verdict.video: verdict.trace for verdict in verdicts if verdict.trace}:
        write_timeline(traces, arguments.plot)
        print(f"Drift over time: {arguments.plot}", file=sys.stderr)
    return int(any(verdict.answer == "unreadable" for verdict in verdicts))


def _score_videos(arguments: Namespace) -> list[Verdict]:
    if fit_options := [name for name in FIT_OPTIONS if getattr(arguments, name) is not None]:
        raise TvaError(f"--{fit_options[0].replace('_', '-')} goes with --fit: a fitted detector has its own settings")
    detector = FittedDetector.read(arguments.detector)
    inspector = Inspector(detector.viewing)
    return _report_verdicts(map(inspector.compute_signals, arguments.videos), detector, arguments.json)


def _fit_detector(arguments: Namespace) -> list[Verdict]:
    if not arguments.encoder:
        raise TvaError("--fit needs --encoder, the model whose embeddings are monitored")
    if arguments.fit.exists():
        # `--fit a.mp4 b.mp4` must not overwrite a video.
        FittedDetector.read(arguments.fit)
    try:
        lengths = None if arguments.length is None else [arguments.length]
        options = {"lengths": lengths, "false_alarms": arguments.false_alarms}
        settings = AttackDetectionConfig.model_validate(
            {key: value for key, value in options.items() if value is not None}
        )
        viewing = _build_feature_config(arguments, settings)
    except ValidationError as error:
        raise TvaError(format_validation_error(error)) from None
    detector, results = fit_on_clean_videos(arguments.videos, arguments.kind or "default", settings, viewing)
    detector.write(arguments.fit)
    print(f"Fitted {detector.kind} with the threshold {detector.threshold:.3g}: {arguments.fit}", file=sys.stderr)
    return _report_verdicts(results, detector, arguments.json)


def _build_feature_config(arguments: Namespace, settings: AttackDetectionConfig) -> FeatureExtractionConfig:
    model, family = arguments.encoder, arguments.family
    revision = None if is_import_path(model) else get_revision(model, locate_encoder(model, family=family))
    source = EncoderSource(model=resolve_model_path(model), revision=revision, size=arguments.size, family=family)
    encoder = load_cached_encoder(source)
    size = FACE_SIZE if arguments.faces else encoder.size
    stride = 1 if arguments.stride is None else arguments.stride
    sampling = Sampling(size=size, fit="crop" if encoder.crops else "squash", stride=stride)
    landmarks = arguments.faces and resolve_model_path(arguments.faces)
    return FeatureExtractionConfig(encoders=(source,), probes=settings.probes, sampling=sampling, landmarks=landmarks)


def _report_verdicts(results: Iterable[VideoSignals], detector: FittedDetector, as_json: bool) -> list[Verdict]:
    verdicts = []
    for result in results:
        verdicts.append(Verdict.from_signals(result, detector))
        if not as_json:
            print(verdicts[-1], flush=True)
    return verdicts
