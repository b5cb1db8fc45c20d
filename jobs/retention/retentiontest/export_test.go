package retentiontest

var Contracts = contracts
