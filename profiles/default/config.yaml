# Loaded for every run, and ahead of any other profile: keep it to what laptops and clusters share.
software-deployment-method: [conda]
keep-going: true
rerun-incomplete: true
# Cache keys already cover parameters, inputs, code and library versions.
rerun-triggers: [mtime]
show-failed-logs: true
scheduler: greedy
logger: [tva]
