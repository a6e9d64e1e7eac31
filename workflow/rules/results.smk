localrules:
    table,
    figure,
    publish_detectors,
    results,
    verdict,
    page,


# Compute one experiment's scores, with confidence intervals and paired differences.
use rule _step as score with:
    input:
        predictions=inputs("predictions"),
        perturbations=inputs("perturbations"),
        cosines=inputs("cosines"),
        detector_scores=inputs("detector_scores"),
    wildcard_constraints:
        step="score",
    threads: 1
    conda:
        "../../envs/report.yaml"
    resources:
        **get_resources(mem_mb=8000, runtime=60),


rule table:
    """Write an experiment's table as CSV, Markdown and LaTeX. The other rules that write under reports/ derive from it."""
    input:
        scores=inputs("scores", step="table"),
    output:
        report(REPORTS / "tables/{name}.csv", caption="../report/table.rst", category="Tables"),
        multiext(f"{REPORTS}/tables/{{name}}", ".md", ".tex"),
        record=get_publishing_path("table", "{name}", "record.json"),
    log:
        get_publishing_path("table", "{name}", "log"),
    conda:
        "../../envs/report.yaml"
    resources:
        **get_resources(mem_mb=4000, runtime=10),
    params:
        ticket=adapter.write_ticket,
    shell:
        COMMAND


# Draw an experiment's figure.
use rule table as figure with:
    input:
        scores=inputs("scores", step="figure"),
    output:
        report(REPORTS / "figures/{name}.png", caption="../report/figure.rst", category="Figures"),
        REPORTS / "figures/{name}.pdf",
        record=get_publishing_path("figure", "{name}", "record.json"),
    log:
        get_publishing_path("figure", "{name}", "log"),


# Publish the fitted attack detectors, for `tva detect`.
use rule table as publish_detectors with:
    input:
        detectors=inputs("detectors", step="publish_detectors"),
    output:
        directory(REPORTS / "detectors/{name}"),
        record=get_publishing_path("publish_detectors", "{name}", "record.json"),
    log:
        get_publishing_path("publish_detectors", "{name}", "log"),


# Collect every measurement in one file.
use rule table as results with:
    input:
        scores=inputs("scores", step="results"),
    output:
        REPORTS / "results.csv",
        record=get_publishing_path("results", "all", "record.json"),
    log:
        get_publishing_path("results", "all", "log"),


# Judge each victim of an audit: its per-video worst case, and the self-checks.
use rule table as verdict with:
    input:
        scores=inputs("scores", step="verdict"),
    output:
        REPORTS / "verdict.json",
        record=get_publishing_path("verdict", "all", "record.json"),
    log:
        get_publishing_path("verdict", "all", "log"),


# Write the self-contained HTML report.
use rule table as page with:
    input:
        scores=inputs("scores", step="page"),
        tables=inputs("tables", step="page"),
        figures=inputs("figures", step="page"),
        detectors=inputs("detectors", step="page"),
        verdict=inputs("verdict", step="page"),
    output:
        report(REPORTS / "index.html", caption="../report/page.rst", category="Report"),
        [REPORTS / "summary.json"] if study.audit else [],
        record=get_publishing_path("page", "all", "record.json"),
    log:
        get_publishing_path("page", "all", "log"),
