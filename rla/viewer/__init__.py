"""`rla view`: a read-only page on a data root. Every number on it comes from `rla.analysis` or `rla.sweep`.

`api` answers the page's requests, `server` sends the answers, and `export` writes them into one file.
"""
