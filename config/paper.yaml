# yaml-language-server: $schema=schema.json
# The paper's experiments. See docs/cluster.md for the data and the cost.
study: paper

encoders:
  videomae: {model: MCG-NJU/videomae-base-finetuned-kinetics, size: 160}
  languagebind: {model: LanguageBind/LanguageBind_Video_merge}
  umt: {model: OpenGVLab/videochat, files: [umt_l16_qformer.pth]}
  # The authors' code attacks LLaVA-Video's own, fine-tuned tower. `table3-public` uses the public SigLIP.
  llava-tower: {model: lmms-lab/LLaVA-Video-7B-Qwen2}
  siglip: {model: google/siglip-so400m-patch14-384}

datasets:
  thumos14: {kind: thumos14, samples: 100}
  charades: {kind: charades, samples: 100}
  # One entry per frame sampling scheme. They share their download and their manifest.
  mvbench-224: {kind: mvbench, folder: mvbench, sampling: &8x224 {frames: 8, size: 224}}
  mvbench-384: {kind: mvbench, folder: mvbench, sampling: &8x384 {frames: 8, size: 384, fit: squash}}
  seedbench-224: &seedbench {kind: seedbench, folder: seedbench, samples: 100, sampling: *8x224}
  seedbench-16x224: {<<: *seedbench, sampling: {frames: 16, size: 224}}
  seedbench-384: {<<: *seedbench, sampling: *8x384}

# To use AdaTAD's released weights instead of training it, add `checkpoint: PATH`.
victims:
  thumos14:
    ActionFormer: {kind: actionformer, backbone: videomae}
    TriDet: {kind: tridet, backbone: videomae}
    DyFADet: {kind: dyfadet, backbone: videomae}
    AdaTAD: {kind: adatad, backbone: videomae}
  charades:
    ActionFormer: &charades
      kind: actionformer
      backbone: videomae
      window: 512
      levels: 8
      positions: true
      nms_sigma: 0.3
      min_score: 0
      max_detections: 1000
      epochs: 20
      warmup_epochs: 5
      batch_size: 16
      input_dropout: 0.3
      min_visible: 0.5
    TriDet: {<<: *charades, kind: tridet}
    DyFADet: {<<: *charades, kind: dyfadet}
    AdaTAD: {<<: *charades, kind: adatad, adapter_learning_rate: 4.0e-4}
  mvbench-224: &video-llava {Video-LLaVA: {kind: video-llava}}
  mvbench-384: &llava-video {LLaVA-Video: {kind: llava-video}}
  seedbench-224: *video-llava
  seedbench-16x224: {VideoChat2: {kind: videochat2}}
  seedbench-384: *llava-video

attack: {epsilon: 8, steps: 4, step_size: 2}
dataset_attack:
  thumos14: {window: 768}
  charades: {window: 512}
  # Language models read every token, so the losses do too.
  mvbench-224: &language {steps: 20, step_size: 1, temperature: [0.1, 0.005], tokens: all}
  mvbench-384: *language
  seedbench-224: *language
  seedbench-16x224: *language
  seedbench-384: *language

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
  mi-fgsm-codec-eot: {preset: mi-fgsm-eot, transforms: &codecs {eot: {defences: [jpeg, h264], copies: 2}}}
  tva-codec-eot: {preset: tva-eot, transforms: *codecs}

experiments:
  table1:
    title: "Table 1: attacks on four detectors"
    datasets: [thumos14, charades]
    surrogate: videomae
    attacks: &table1 [i-fgsm, mi-fgsm, di-fgsm, ti-fgsm, sim, bsr, ftm, tva-i-fgsm, tva, tva-ftm, strong]
    table: {reported: table1}
  table4: &table4
    title: "Table 4: what each loss adds"
    <<: &thumos14 {datasets: [thumos14], surrogate: videomae}
    attacks: [i-fgsm, l1+bicon-i-fgsm, l1+tc-i-fgsm, tva-i-fgsm, mi-fgsm, l1+bicon, l1+tc, tva]
    table: {layout: ablation, reported: table4}
  table5: &table5
    title: "Table 5: three seeds on THUMOS14"
    <<: *thumos14
    attacks: *table1
    seeds: [0, 1, 2]
    redraw_subset: true
    table: {layout: seeds, reported: table5}
  table6:
    <<: *table5
    title: "Table 6: three seeds on Charades"
    datasets: [charades]
    table: {layout: seeds, reported: table6}
  table9:
    title: "Table 9: input defences, and attacks that expect them"
    <<: *thumos14
    attacks: [mi-fgsm, tva, strong, mi-fgsm-eot, tva-eot, mi-fgsm-codec-eot, tva-codec-eot]
    defences: [temporal, jitter, drop, smooth, resample, jpeg, h264]
    table: {reported: table9}
    figure: {kind: defences}
  figure3:
    title: "Figure 3: contrast designs"
    <<: *thumos14
    attacks: [video-level, clean-to-adv, tva]
    baseline: tva
    figure: {kind: bars}
  figure4: &figure4
    title: "Figure 4: Bi-con's temperature"
    <<: *thumos14
    attacks: [tau-1, tau-0.1, tau-0.07, tva, tau-annealed]
    baseline: tva
    figure: {kind: temperature}
  ablation: {<<: *table4, title: Table 4 as a figure, table: null, figure: {kind: bars}}
  temperature: {<<: *figure4, title: Bi-con's temperature on Charades, datasets: [charades]}
  randomness:
    <<: *table5
    title: Tables 5 and 6 as a figure
    datasets: [thumos14, charades]
    table: null
    figure: {kind: seeds}
  budget:
    title: Damage against budget
    <<: *thumos14
    samples: 50
    attacks: *table1
    budgets: [1, 2, 4, 8, 16]
    figure: {kind: curves}
  compute:
    title: Damage against compute
    <<: *thumos14
    samples: 50
    attacks: *table1
    steps: [1, 2, 4, 8]
    figure: {kind: curves}
  table2: &table2
    title: "Table 2: ten MVBench tasks, LanguageBind to Video-LLaVA"
    datasets: [mvbench-224]
    surrogate: languagebind
    attacks: &table2-attacks [i-fgsm, mi-fgsm, di-fgsm, ti-fgsm, sim, bsr, tva, strong]
    table: {layout: tasks, reported: table2}
  table3: &table3
    title: "Table 3: SEED-Bench"
    datasets: [seedbench-224, seedbench-16x224, seedbench-384]
    surrogate: {seedbench-224: languagebind, seedbench-16x224: umt, seedbench-384: llava-tower}
    attacks: [i-fgsm, mi-fgsm, di-fgsm, ti-fgsm, sim, bsr, x-transfer, anyattack, tva, strong]
    table: {layout: tasks, reported: table3}
    figure: {kind: heatmap}
  table3-public:
    <<: *table3
    title: Table 3's last block, from the public SigLIP
    datasets: [seedbench-384]
    surrogate: siglip
    # The block that LLaVA-Video reads.
    attack: {block: 26}
  table7:
    <<: *table2
    title: "Table 7: MVBench, LanguageBind to Video-LLaVA"
    table: {layout: tasks, reported: table7}
    figure: {kind: heatmap}
  table8:
    title: "Table 8: MVBench, SigLIP to LLaVA-Video"
    datasets: [mvbench-384]
    surrogate: llava-tower
    attacks: *table2-attacks
    table: {layout: tasks, reported: table8}
    figure: {kind: heatmap}
  table10:
    title: "Table 10: what each attack costs"
    datasets: [seedbench-384]
    surrogate: llava-tower
    attacks: *table2-attacks
    table: {layout: cost, reported: table10}
