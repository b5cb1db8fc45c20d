package objectstoretest

var Contracts = contracts
