"""`rla view`: a read-only page on a data root. Every number on it comes from `rla.analysis`.

`site` answers the page's questions, `app` serves the answers, and `export` writes them into one file.
"""
