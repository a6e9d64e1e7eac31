# yaml-language-server: $schema=schema.json
# The default study: real weights, generated videos, and small sizes.
study: demo

encoders:
  xclip: {model: microsoft/xclip-base-patch32, revision: a2e27a78a2b5d802e894b8a1ef14f3a8ce490963, size: 128}

datasets:
  photos:
    kind: demo
    size: 128
    sampling: {size: 128, frames: 8}
  spliced:
    kind: spliced
    source: photos
    background: [camera]
    train_videos: 16
    test_videos: 4
    length: 64
    piece: [10, 20]
    fps: 8
    sampling: {size: 128, stride: 2}
    note: "The videos are generated: camera moves over still photographs, spliced together with hard cuts."

victims:
  photos:
    frozen: {kind: linear, backbone: xclip}
    fine-tuned: {kind: fine-tuned, backbone: xclip, epochs: 2}
  spliced:
    ActionFormer: &detector
      kind: actionformer
      backbone: xclip
      window: 32
      width: 48
      levels: 3
      test_padding: 1
      max_detections: 100
      epochs: 50
      warmup_epochs: 3
      batch_size: 4
      learning_rate: 2.0e-3
      input_dropout: 0.3
    TriDet: {<<: *detector, kind: tridet}
    DyFADet: {<<: *detector, kind: dyfadet}
    AdaTAD: {<<: *detector, kind: adatad, head_epochs: 50, epochs: 1}

# epsilon (the L-infinity bound) and step_size are in units of 1/255.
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
  tva-tc-off: {preset: tva, losses: {l1: 1, bicon: 1}}
  tva-tc-reversed: {preset: tva, losses: {l1: 1, bicon: 1, tc: -1}}

experiments:
  comparison:
    title: Attacks on the classifiers
    <<: &classify {datasets: [photos], surrogate: xclip}
    attacks: [i-fgsm, mi-fgsm, tva-i-fgsm, tva, tva-released, strong]
    figure: {kind: bars}
  detectability:
    title: Damage against detectability
    <<: *classify
    victims: [frozen]
    attacks: [i-fgsm, mi-fgsm, tva-i-fgsm, tva-released, strong, tva, tva-tc-off, tva-tc-reversed]
    detect: {fit_videos: 12}
    table: {layout: detection}
    figure: {kind: detectability}
  gradients:
    title: Surrogate and victim gradients
    <<: *classify
    attacks: [mi-fgsm, tva, tva-released]
    gradient_videos: 10
    table: null
    figure: {kind: gradients}
  detection:
    title: Attacks on four action detectors
    datasets: [spliced]
    surrogate: xclip
    attacks: [mi-fgsm, tva]
    figure: {kind: bars}
  ablation:
    title: What each loss adds
    # Detectors show small differences between attacks, which these easy classes would hide.
    <<: &detect {datasets: [spliced], surrogate: xclip, victims: [ActionFormer, AdaTAD]}
    attacks: [i-fgsm, l1+bicon-i-fgsm, l1+tc-i-fgsm, tva-i-fgsm, mi-fgsm, l1+bicon, l1+tc, tva]
    table: {layout: ablation}
    figure: {kind: bars}
  temperature:
    title: Bi-con's temperature
    <<: *detect
    attacks: [tau-1, tau-0.1, tau-0.07, tva, tau-annealed]
    baseline: tva
    figure: {kind: temperature}
  randomness:
    title: Three random starts
    <<: *detect
    attacks: [mi-fgsm, tva]
    seeds: [0, 1, 2]
    table: {layout: seeds}
    figure: {kind: seeds}
