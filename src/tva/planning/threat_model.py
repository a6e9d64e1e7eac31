"""Which attacker an audit's verdict on a victim stands for."""

from tva.jobspec import ThreatModel
from tva.storage.files import resolve_model_path
from tva.study.classifier import PublishedClassifier
from tva.study.config import Study
from tva.study.language import LanguageVictim


def list_threat_models(study: Study) -> list[ThreatModel]:
    """Return one for each victim of the first experiment."""
    experiment = next(iter(study.experiments.values()))
    return [
        _build_threat_model(study, experiment.get_surrogate(dataset), dataset, victim)
        for dataset in experiment.datasets
        for victim in study.get_victims(experiment, dataset)
    ]


def _build_threat_model(study: Study, surrogate_name: str, dataset: str, victim_name: str) -> ThreatModel:
    assert study.audit
    surrogate, victim = study.encoders[surrogate_name], study.victims[dataset][victim_name]
    if isinstance(victim, LanguageVictim):
        victim_models = [weights.model for weights in victim.get_weights().values()]
    else:
        victim_models = [study.encoders[victim.backbone].model]
    name, base = surrogate.public_name, study.audit.get_base_model(dataset)
    is_victim = surrogate.model in victim_models and isinstance(victim, PublishedClassifier | LanguageVictim)
    if is_victim:
        description = (
            "No public surrogate is known, so the verdict is for a white-box attacker: anyone who has or can download "
            f"the weights of {name}. The transfer attacks used the victim's own backbone, but no labels and no queries."
        )
    elif surrogate.model in victim_models and getattr(victim, "frozen", False):
        description = (
            f"The verdict is for an attacker who has {name}. The victim uses that backbone frozen, so the attacker has "
            "its exact weights, and lacks only the head, labels and queries."
        )
    elif surrogate.model in (*victim_models, base, base and resolve_model_path(base)):
        description = (
            f"The verdict is for an attacker who has {name}, the public model that the victim was made from: "
            "no labels, no queries, and no weight that training changed. If the victim's backbone was frozen, the "
            "attacker has its exact weights."
        )
    else:
        description = (
            f"The verdict is for an attacker who has {name}, with no labels and no queries. If the victim uses that "
            "backbone frozen, those are its exact weights. Unless the victim was made from that model, an attacker who "
            "has its real base can do more."
        )
    threat = "white-box" if is_victim else "transfer"
    return ThreatModel.model_validate(
        {"dataset": dataset, "victim": victim_name, "threat": threat, "description": description}
    )
