"""An attack at another budget or number of steps, named as `strong@epsilon=4` or `tva@steps=2`."""

from tva.study.attack import MIN_STEP_SIZE, Attack

MAX_STEP_SIZE = 255


def vary_attack(attack: Attack, setting: str, value: int) -> Attack:
    """Set `setting` to `value`, and keep `steps * step_size / epsilon` constant; more steps do not go below size 1."""
    if setting == "epsilon":
        step_size = max(attack.step_size * value / attack.epsilon, MIN_STEP_SIZE)
    else:
        step_size = max(attack.step_size * attack.steps / value, min(attack.step_size, 1))
    # A step that spans the whole budget still does so.
    if attack.step_size >= 2 * attack.epsilon:
        step_size = MAX_STEP_SIZE
    return Attack(**dict(attack) | {setting: value, "step_size": min(step_size, MAX_STEP_SIZE)})
