# yaml-language-server: $schema=schema.json
# Real videos at a size that two CPU cores can run: ten exercise classes of UCF101.
study: ucf101
shard_size: 100

encoders:
  xclip: &xclip {model: microsoft/xclip-base-patch32, revision: a2e27a78a2b5d802e894b8a1ef14f3a8ce490963}
  xclip-128: {<<: *xclip, size: 128}
  dinov2: {model: facebook/dinov2-small, revision: ed25f3a31f01632728cabb09d1542f84ab7b0056, size: 112}

datasets:
  ucf101: &ucf101
    kind: ucf101
    classes: [BodyWeightSquats, HandstandPushups, HandstandWalking, JumpRope, JumpingJack, Lunges, PullUps, PushUps,
              TrampolineJumping, WallPushups]
    samples: 70
  ucf101-128: {<<: *ucf101, folder: ucf101, samples: 20, sampling: {size: 128, frames: 8}}
  ucf101-112: {<<: *ucf101, folder: ucf101, sampling: {size: 112, frames: 4}}
  spliced:
    kind: spliced
    source: ucf101
    background: [HandstandWalking, Lunges]
    train_videos: 48
    test_videos: 8
    length: 512
    sampling: {size: 128, stride: 8}
    note: >-
      Stand-ins for THUMOS14 and VideoMAE-B: UCF101 clips spliced together with hard cuts, and X-CLIP at 128 pixels.

victims:
  ucf101:
    frozen: {kind: linear, backbone: xclip}
    fine-tuned: {kind: fine-tuned, backbone: xclip}
  ucf101-128:
    frozen: {kind: linear, backbone: xclip-128}
    fine-tuned: {kind: fine-tuned, backbone: xclip-128}
  ucf101-112:
    frozen: {kind: linear, backbone: dinov2}
    fine-tuned: {kind: fine-tuned, backbone: dinov2}
  spliced:
    ActionFormer: &detector
      kind: actionformer
      backbone: xclip-128
      window: 64
      width: 64
      levels: 3
      test_padding: 1
      max_detections: 200
      epochs: 60
      warmup_epochs: 3
      batch_size: 4
      learning_rate: 2.0e-3
      input_dropout: 0.5
    TriDet: {<<: *detector, kind: tridet}
    DyFADet: {<<: *detector, kind: dyfadet}
    AdaTAD: {<<: *detector, kind: adatad, head_epochs: 60, epochs: 2}

attack: {epsilon: 8, steps: 4, step_size: 2}

attacks:
  l1+bicon: {preset: tva, losses: {l1: 1, bicon: 1}}
  l1+tc: {preset: tva, losses: {l1: 1, tc: 1}}
  l1+bicon-i-fgsm: {preset: tva-i-fgsm, losses: {l1: 1, bicon: 1}}
  l1+tc-i-fgsm: {preset: tva-i-fgsm, losses: {l1: 1, tc: 1}}
  tau-1: {preset: tva, temperature: 1}
  tau-0.1: {preset: tva, temperature: 0.1}
  tau-0.07: {preset: tva, temperature: 0.07}
  tau-annealed: {preset: tva, temperature: [0.1, 0.01]}
  video-level: {preset: tva, contrast: video}
  clean-to-adv: {preset: tva, contrast: clean-to-adv}
  tva-tc-off: {preset: tva, losses: {l1: 1, bicon: 1}}
  tva-tc-reversed: {preset: tva, losses: {l1: 1, bicon: 1, tc: -1}}
  mi-fgsm-eot: {preset: mi-fgsm-eot, transforms: &eot {eot: {defences: [temporal, jpeg, h264], copies: 2}}}
  tva-eot: {preset: tva-eot, transforms: *eot}
  strong-unscaled: {preset: strong, standardise: false}
  strong-free-attention: {preset: strong, transforms: {}}
  strong-output-only: {preset: strong, depths: [], steps: 4}
  strong-small-steps: {preset: strong, step_size: 2}
  strong-l1: {preset: strong, losses: {l1: 1}, start: random}

experiments:
  comparison:
    title: Attacks on the classifiers
    <<: &classify {datasets: [ucf101], surrogate: xclip}
    attacks: [i-fgsm, mi-fgsm, tva-i-fgsm, tva, tva-released]
    figure: {kind: bars}
  gradients:
    title: Surrogate and victim gradients
    <<: *classify
    attacks: [mi-fgsm, tva, tva-released]
    gradient_videos: 16
    table: null
    figure: {kind: gradients}
  table1:
    title: "As Table 1: attacks on four detectors"
    <<: &detect {datasets: [spliced], surrogate: xclip-128}
    attacks: &table1 [i-fgsm, mi-fgsm, di-fgsm, ti-fgsm, sim, bsr, ftm, tva-i-fgsm, tva, tva-ftm]
    table: {reported: table1}
    figure: {kind: bars}
  table4:
    title: "As Table 4: what each loss adds"
    <<: *detect
    attacks: [i-fgsm, l1+bicon-i-fgsm, l1+tc-i-fgsm, tva-i-fgsm, mi-fgsm, l1+bicon, l1+tc, tva]
    table: {layout: ablation, reported: table4}
  table5:
    title: "As Table 5: three random starts"
    <<: *detect
    attacks: *table1
    seeds: [0, 1, 2]
    table: {layout: seeds, reported: table5}
  table9:
    title: "As Table 9: input defences, and attacks that expect them"
    <<: *detect
    attacks: [mi-fgsm, tva, mi-fgsm-eot, tva-eot]
    defences: [temporal, jpeg, h264]
    draws: 2
    table: {reported: table9}
    figure: {kind: defences}
  figure3:
    title: "As Figure 3: contrast designs"
    <<: *detect
    attacks: [video-level, clean-to-adv, tva, tva-released-tad]
    baseline: tva
    figure: {kind: bars}
  figure4:
    title: "As Figure 4: Bi-con's temperature"
    <<: *detect
    attacks: [tau-1, tau-0.1, tau-0.07, tva, tau-annealed]
    baseline: tva
    figure: {kind: temperature}
  detectability:
    title: Damage against detectability
    datasets: [ucf101-128]
    surrogate: xclip-128
    victims: [frozen]
    attacks: [i-fgsm, mi-fgsm, di-fgsm, ti-fgsm, sim, bsr, ftm, tva-i-fgsm, tva-ftm, tva-released, strong,
              tva, tva-tc-off, tva-tc-reversed]
    detect: {fit_videos: 20}
    table: {layout: detection}
    figure: {kind: detectability}
  strong:
    title: Our attack against the paper's best, on the classifiers
    <<: &small {datasets: [ucf101-128], surrogate: xclip-128}
    samples: 70
    attacks: &strong [i-fgsm, mi-fgsm, tva-released, strong, strong-fast]
    figure: {kind: bars}
  strong-dinov2:
    title: The same on a backbone that it was not tuned on
    datasets: [ucf101-112]
    surrogate: dinov2
    attacks: *strong
    figure: {kind: bars}
  strong-detectors:
    title: The same on four detectors
    <<: *detect
    attacks: [i-fgsm, mi-fgsm, sim, strong, strong-fast]
    baseline: sim
    figure: {kind: bars}
  strong-ablation:
    title: What each part of it adds
    <<: *small
    samples: 36
    attacks: [strong, strong-l1, strong-output-only, strong-small-steps, strong-unscaled, strong-free-attention]
    figure: {kind: bars}
  budget:
    title: Damage against budget
    <<: &sweep {datasets: [ucf101-112], surrogate: dinov2, samples: 24}
    figure: {kind: curves}
    attacks: [i-fgsm, mi-fgsm, tva, strong, strong-fast]
    budgets: [1, 2, 4, 8, 16]
  compute:
    title: Damage against compute
    <<: *sweep
    attacks: [i-fgsm, mi-fgsm, tva, strong]
    steps: [1, 2, 4, 8]
    figure: {kind: curves}
