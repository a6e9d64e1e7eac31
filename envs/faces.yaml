# As data.yaml, with dlib. Its CPU build is named, or a submit host with a GPU would get the CUDA one.
channels: [conda-forge]
dependencies:
  - python=3.12.15
  - dlib=20.0.1=cpu*
  - ffmpeg=9.0.2
  - ffmpeg-python=0.2.0
  - huggingface_hub=1.32.0
  - libarchive=3.8.9
  - numpy=2.5.4
  - pillow=12.3.0
  - pip=26.2.1
  - pydantic=2.14.1
  - requests=2.34.2
  - scikit-image=0.26.0
  - pip:
      - decord==0.6.0
