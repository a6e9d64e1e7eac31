# torch comes from pip: that wheel includes CUDA even when a submit host without a GPU builds the env.
channels: [conda-forge]
dependencies:
  - python=3.14.8
  - ffmpeg=9.0.2
  - pip=26.2.1
  - pip:
      - ffmpeg-python==0.2.0
      - huggingface-hub==2.9.0
      - num2words==0.5.14
      - numpy==2.6.0
      - peft==0.22.0
      - pillow==13.1.0
      - protobuf==7.37.1
      - pydantic==2.14.4
      - requests==2.34.2
      - scikit-image==0.26.0
      - scikit-learn==1.10.0
      - scipy==1.18.1
      - sentencepiece==0.2.3
      - timm==1.1.0
      - torch==2.16.0
      - torchvision==0.29.2
      - tqdm==4.70.2
      - transformers==5.27.1
