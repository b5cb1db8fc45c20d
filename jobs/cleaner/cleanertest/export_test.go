package cleanertest

var Contracts = contracts
