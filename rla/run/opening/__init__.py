"""Where a run comes from: new, resumed, forked, continued, or a trial of a sweep."""
