channels: [conda-forge]
dependencies:
  - python=3.14.8
  - ffmpeg=9.0.2
  - libarchive=3.8.9
  - pip=26.2.1
  - pip:
      - decord==0.6.0
      - ffmpeg-python==0.2.0
      - huggingface-hub==2.9.0
      - numpy==2.6.0
      - pillow==13.1.0
      - pydantic==2.14.4
      - requests==2.34.2
      - scikit-image==0.26.0
