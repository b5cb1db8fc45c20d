package meta

import "errors"

// The ways in which a request can be refused. Any other error means that the
// control plane is unavailable.
var (
	ErrUnknownTopic         = errors.New("unknown topic")
	ErrTopicExists          = errors.New("topic already exists")
	ErrInvalidTopicName     = errors.New("invalid topic name")
	ErrInvalidPartitions    = errors.New("invalid partition count")
	ErrUnknownLog           = errors.New("the partition was deleted")
	ErrOffsetOutOfRange     = errors.New("offset out of range")
	ErrOutOfOrderSequence   = errors.New("out of order sequence number")
	ErrStaleEpoch           = errors.New("stale producer epoch")
	ErrEarlierRequestFailed = errors.New("an earlier request on this connection must be retried first")
	ErrEpochEnded           = errors.New("the database has failed over since the partition was looked up")
	ErrReservationLost      = errors.New("the object is no longer reserved")
	ErrAlreadyCommitted     = errors.New("the object was committed before")
	ErrInternalTopic        = errors.New("is internal: it stays empty, and can't be created, written, changed or deleted")
	ErrFormatLevel          = errors.New("the cluster's format level is too low")
	ErrCompactOnly          = errors.New("records can't be deleted from a topic whose cleanup.policy is compact alone")
	ErrOvertaken            = errors.New("a trim, a policy or another rewrite has overtaken the compaction")
	ErrOlderBroker          = errors.New("a broker of an older release is live")
	ErrClockSkew            = errors.New("nothing is deleted or delivered by time while the clocks differ")
)

// The ways in which a request about a transaction can be refused.
var (
	ErrInvalidTransactionalID = errors.New("invalid transactional id")
	ErrUnknownTransactionalID = errors.New("unknown transactional id")
	ErrUnknownProducer        = errors.New("the producer does not belong to the transactional id")
	ErrProducerFenced         = errors.New("the producer is fenced")
	ErrNotInTransaction       = errors.New("the write is outside a transaction")
	ErrTransactionState       = errors.New("the transaction can't end that way")
	ErrTransactionLimit       = errors.New("a limit of transactions is reached")
	ErrTransactionsLevel      = errors.New("transactions need format level 2")
)

// The ways in which a request about a group can be refused.
var (
	ErrInvalidGroupName = errors.New("invalid group id")
	ErrUnknownGroup     = errors.New("unknown group")
	ErrGroupNotEmpty    = errors.New("the group has members")
	ErrNotCoordinator   = errors.New("this broker does not coordinate the group")
)
