# yaml-language-server: $schema=schema.json
# Attacks on face verification, and their detection. See docs/faces.md for the clips and the weights.
study: faces

encoders:
  dlib: {model: "{weights_dir}/dlib_face_recognition_resnet_model_v1.dat"}
  # General image encoders replace the article's ensemble of face models. If you have those weights, use:
  # arcface: {model: "{weights_dir}/arcface.pth", family: arcface}
  # cosface: {model: "{weights_dir}/cosface.pth", family: cosface}
  # facenet: {model: "{weights_dir}/20180402-114759-vggface2.pt", family: facenet}
  # sphereface: {model: "{weights_dir}/sphere20a_20171020.pth", family: sphereface}
  dinov2: {model: facebook/dinov2-small, revision: ed25f3a31f01632728cabb09d1542f84ab7b0056, size: 112}
  siglip: {model: google/siglip-base-patch16-224, revision: 7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed, size: 80}

datasets:
  faces:
    kind: faces
    landmarks: "{weights_dir}/shape_predictor_5_face_landmarks.dat"
    note: >-
      Intervals take each clip as independent, so with few people they are too narrow. The attacker has the verifier's
      own model, and changes the aligned face.

victims:
  faces:
    dlib: {kind: verifier, backbone: dlib}

experiments:
  verification:
    title: Attacks on face verification
    <<: &faces {datasets: [faces], surrogate: dlib, baseline: pgd}
    attacks: &attacks [fgsm, pgd, reface, patch, drift-aware, detector-aware]
    figure: {kind: bars}
  strong:
    title: Our general attack, beside PGD
    <<: *faces
    attacks: [pgd, strong, strong-fast]
  cost:
    title: The network's speed against PGD's
    <<: *faces
    attacks: [reface, pgd, fgsm]
    table: {layout: cost}
  article:
    title: "As the article: fitted on the network's attacks"
    <<: *faces
    attacks: [reface, pgd, fgsm]
    detect:
      detectors: [drift, ensemble, fusion]
      ensemble: [dinov2, siglip]
      fit_on: [reface]
      lengths: [10]
      nuisances: []
    table: {layout: detection, reported: article}
    figure: {kind: roc}
  injection:
    title: "As the article: attacked frames among clean ones"
    <<: *faces
    attacks: [reface, pgd]
    detect: {fit_on: [reface], lengths: [10], injected: [0.1, 0.2, 0.3, 0.5, 0.7, 1.0]}
    table: {layout: detection, reported: article}
    figure: {kind: sweep}
  adaptive: &adaptive
    title: Attackers who know the detector
    <<: *faces
    attacks: *attacks
    detect: &detect {detectors: [drift, lstm, default], fit_on: [pgd], lengths: [10]}
    table: {layout: detection}
    figure: {kind: roc}
  detectability: {<<: *adaptive, title: Damage against detectability, table: null, figure: {kind: detectability}}
  length:
    <<: *adaptive
    title: Accuracy against the length of a sequence
    attacks: [fgsm, pgd, drift-aware]
    detect: {<<: *detect, lengths: [2, 3, 4, 8, 16, 32]}
    figure: {kind: sweep}
