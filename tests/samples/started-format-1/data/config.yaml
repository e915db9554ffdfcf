agent: {}
