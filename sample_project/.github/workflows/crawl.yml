# An example for a repository that has a crawl project at its root.
name: crawl
on:
  workflow_dispatch:
    inputs:
      url:
        description: The site to crawl
        required: true
jobs:
  crawl:
    runs-on: ubuntu-latest
    env:
      URL: ${{ inputs.url }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt # must name scrapy-rfc9309
      - name: Check
        run: |
          scrapy robots selftest
          scrapy robots check --spider site -a url="$URL"
      - name: Crawl
        id: crawl
        run: scrapy crawl site -a url="$URL" -O out/items.jsonl
      - name: Report
        if: ${{ !cancelled() && steps.crawl.outcome != 'skipped' }}
        run: scrapy robots report out/site.jsonl --format markdown --fail-on bypassed >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: evidence
          path: out/
