channels: [conda-forge]
dependencies:
  - python=3.14.8
  - pip=26.2.1
  - pip:
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.6.0
      - pandas==3.1.2
      - pillow==13.1.0
      - pydantic==2.14.4
      - scipy==1.18.1
      - seaborn==0.13.2
      - tabulate==0.10.0
