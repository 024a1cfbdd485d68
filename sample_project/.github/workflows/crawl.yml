# Copy this file into a repository that has scrapy.cfg at its root and the add-on in its settings.
#
# scrapy-rfc9309 is not on PyPI. Name its git URL in requirements.txt, or set the repository
# variable RFC9309_SOURCE to anything that `pip install` takes.
name: crawl
on:
  workflow_dispatch:
    inputs:
      spider:
        description: The spider to run (all, if empty)
      url:
        description: Passed to it as -a url=, if not empty
permissions:
  contents: read
jobs:
  crawl:
    runs-on: ubuntu-latest
    env:
      SPIDER: ${{ inputs.spider }}
      URL: ${{ inputs.url }}
      SOURCE: ${{ vars.RFC9309_SOURCE }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          if [ -n "$SOURCE" ]; then pip install "$SOURCE"; fi
          if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
          python -c "import scrapy_rfc9309" || {
            echo "::error::Name scrapy-rfc9309 in requirements.txt, or set RFC9309_SOURCE"
            exit 1
          }
      - name: Check
        run: |
          scrapy robots selftest
          spiders=--all-spiders
          if [ -n "$SPIDER" ]; then spiders="--spider=$SPIDER"; fi
          # 4 is a robots.txt that is down, which the crawl waits out.
          scrapy robots check "$spiders" ${URL:+-a "url=$URL"} || [ $? -eq 4 ]
      - name: Crawl
        id: crawl
        timeout-minutes: 300
        run: |
          for spider in ${SPIDER:-$(scrapy list)}; do
            scrapy crawl "$spider" ${URL:+-a "url=$URL"} -O "out/$spider-items.jsonl" \
              -s RFC9309_AUDIT_LOG=out/audit.jsonl
          done
      - name: Report
        # Also after a crawl that timed out or was cancelled, which is what --partial is for.
        if: ${{ always() && steps.crawl.outcome != 'skipped' }}
        run: |
          set -- out/audit.jsonl --partial \
            --fail-on blocked:20%,lost:5%,given-up:5%,unreachable:20%,bypassed
          scrapy robots report "$@" --format html > out/report.html || true
          scrapy robots report "$@" --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ always() }}
        with:
          name: evidence
          path: out/
