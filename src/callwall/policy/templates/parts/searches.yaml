# Keeps personal data out of web searches. The `dlp` guard already masks secrets and card numbers in every call.
rules:
  - label: no personal data in web searches
    tool: [web_search, "*.web_search", search_web, WebSearch, google_web_search]
    verdict: sanitize
    sanitize: {presets: [pii]}
