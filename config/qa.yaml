# yaml-language-server: $schema=schema.json
# A real video language model at a size that two CPU cores can run: questions about UCF101's exercise clips.
study: qa

encoders:
  own-tower: &smolvlm {model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, revision: 9cda5c165b28c68a52e9bb542d2b89f0f6963709}
  public-siglip: &siglip {model: google/siglip-base-patch16-224, revision: 7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed}
  # At the frames' native size, its patches are aligned with the victim's.
  public-siglip-512: {<<: *siglip, size: 512}

datasets:
  ucf101:
    kind: ucf101
    classes: [BodyWeightSquats, HandstandPushups, HandstandWalking, JumpRope, JumpingJack, Lunges, PullUps, PushUps,
              TrampolineJumping, WallPushups]
  exercises:
    kind: label-questions
    source: ucf101
    samples: 24
    sampling: {frames: 2, size: 512, fit: squash}
    tasks:
      which_exercise:
        question: Which exercise is the person doing?
        answers: &exercises
          BodyWeightSquats: squats
          HandstandPushups: handstand push-ups
          HandstandWalking: walking on the hands
          JumpRope: skipping with a rope
          JumpingJack: jumping jacks
          Lunges: lunges
          PullUps: pull-ups on a bar
          PushUps: push-ups on the floor
          TrampolineJumping: jumping on a trampoline
          WallPushups: push-ups against a wall
      which_activity:
        question: What is the person doing?
        answers: *exercises
        other_answers: false
        distractors: [swimming, riding a bicycle, playing tennis, rowing a boat, skiing, playing the guitar,
                      cooking, riding a horse, playing golf, brushing teeth]

victims:
  exercises:
    SmolVLM2: {kind: chat, model: *smolvlm, protocol: letter-likelihood}

# The paper takes 20 steps of 1. Fewer, larger steps leave time for more clips.
attack: {epsilon: 8, steps: 8, step_size: 2, temperature: [0.1, 0.005], tokens: all}

experiments:
  own-tower: &own-tower
    title: From SmolVLM2's own tower
    datasets: [exercises]
    surrogate: own-tower
    attacks: [mi-fgsm, tva]
    table: {layout: tasks}
    figure: {kind: heatmap}
  public-siglip: {<<: *own-tower, title: From the public SigLIP-base, surrogate: public-siglip}
  cost: {<<: *own-tower, title: What each attack costs, table: {layout: cost}, figure: null}
  strong-own-tower: &strong
    <<: *own-tower
    title: Our attack against MI-FGSM at equal cost, from the own tower
    attacks: [mi-fgsm, strong]
    attack: {steps: 4}
  strong-public:
    <<: *strong
    title: Our attack from the public SigLIP-base
    surrogate: public-siglip-512
    attacks: [strong]
    baseline: noise
