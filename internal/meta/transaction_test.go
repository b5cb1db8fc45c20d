package meta

import (
	"errors"
	"testing"
)

func openTransaction() *Transaction {
	t := &Transaction{ID: "x", Producer: Producer{7, 3}, Previous: NoProducer(), State: TransactionEmpty, TimeoutMs: 1000}
	t.Add(1, 5000)
	return t
}

func sender(epoch int16, v2 bool) TransactionalProducer {
	return TransactionalProducer{TransactionalID: "x", Producer: Producer{7, epoch}, V2: v2}
}

func TestEachEndFromEachState(t *testing.T) {
	const commit, abort, v1, v2 = true, false, false, true
	ended := func(commit, v2 bool) *Transaction {
		txn := openTransaction()
		_, _ = txn.End(sender(3, v2), commit)
		return txn
	}
	timedOut := func() *Transaction {
		txn := openTransaction()
		txn.Abort()
		return txn
	}
	reopened := func() *Transaction {
		txn := ended(commit, v2)
		txn.Add(1, 6000)
		return txn
	}
	replaced := func() *Transaction {
		txn := ended(abort, v1)
		_, _ = txn.Init(NoProducer(), 1000)
		return txn
	}
	for name, c := range map[string]struct {
		txn    *Transaction
		by     TransactionalProducer
		commit bool

		err    error
		marker int16 // the epoch of the control records, or 0 for none
		epoch  int16
		state  TransactionState
	}{
		"an old commit":                     {openTransaction(), sender(3, v1), commit, nil, 3, 3, TransactionCommitted},
		"its retry":                         {ended(commit, v1), sender(3, v1), commit, nil, 0, 3, TransactionCommitted},
		"an abort after it":                 {ended(commit, v1), sender(3, v1), abort, ErrTransactionState, 0, 3, TransactionCommitted},
		"a commit":                          {openTransaction(), sender(3, v2), commit, nil, 4, 4, TransactionCommitted},
		"a repeated commit":                 {ended(commit, v2), sender(3, v2), commit, nil, 0, 4, TransactionCommitted},
		"one delayed until the next":        {reopened(), sender(3, v2), commit, ErrProducerFenced, 0, 4, TransactionOngoing},
		"a commit of nothing":               {ended(commit, v2), sender(4, v2), commit, ErrTransactionState, 0, 4, TransactionCommitted},
		"an abort of nothing":               {ended(commit, v2), sender(4, v2), abort, nil, 0, 5, TransactionAborted},
		"a commit after a timeout":          {timedOut(), sender(3, v2), commit, ErrProducerFenced, 0, 4, TransactionAborted},
		"an old commit after a timeout":     {timedOut(), sender(3, v1), commit, ErrProducerFenced, 0, 4, TransactionAborted},
		"an abort after a timeout":          {timedOut(), sender(3, v2), abort, nil, 0, 4, TransactionAborted},
		"an abort after another has begun":  {replaced(), sender(3, v2), abort, ErrProducerFenced, 0, 4, TransactionEmpty},
		"a commit with another producer id": {openTransaction(), TransactionalProducer{Producer: Producer{8, 3}}, commit, ErrUnknownProducer, 0, 3, TransactionOngoing},
	} {
		end, err := c.txn.End(c.by, c.commit)
		var marker int16
		if end != nil && end.Commit == c.commit {
			marker = end.Producer.Epoch
		}
		if !errors.Is(err, c.err) || marker != c.marker || c.txn.Producer.Epoch != c.epoch || c.txn.State != c.state {
			t.Errorf("%s: error %v, end %+v, and then %+v", name, err, end, c.txn)
		}
	}
}

func TestInitFencesTheLastProducerAndCanBeRepeatedByItsOwn(t *testing.T) {
	txn := openTransaction()
	if _, err := txn.Init(Producer{7, 2}, 1000); !errors.Is(err, ErrProducerFenced) || !txn.IsOpen() {
		t.Fatalf("an old producer: error %v, and then %+v", err, txn)
	}
	for try := range 2 {
		end, err := txn.Init(Producer{7, 3}, 1000)
		if err != nil || (end != nil) != (try == 0) || txn.Producer != (Producer{7, 4}) {
			t.Fatalf("try %d: error %v, end %+v, and then %+v", try, err, end, txn)
		}
	}
	txn.Add(1, 6000)
	if end, _ := txn.Init(NoProducer(), 1000); end == nil || end.Commit {
		t.Fatalf("a new producer ends the open transaction with %+v", end)
	}
	for epoch := range txn.Producer.Epoch {
		if _, err := txn.Init(Producer{7, epoch}, 1000); !errors.Is(err, ErrProducerFenced) {
			t.Errorf("epoch %d after a new producer: error %v", epoch, err)
		}
	}
}

func TestAFailoverLetsNoFencedProducerBack(t *testing.T) {
	for current, want := range map[Producer]error{NoProducer(): nil, {7, 2}: ErrProducerFenced, {7, 3}: nil, {7, 9}: nil, {8, 0}: nil} {
		txn := openTransaction()
		txn.Lost = true
		txn.Abort()
		if _, err := txn.Init(current, 1000); !errors.Is(err, want) || txn.Lost != (want != nil) {
			t.Errorf("%v: error %v, and then %+v", current, err, txn)
		}
	}
}

func TestAGroupHasThePartitionThatKafkaGivesIt(t *testing.T) {
	// The third has the least hash code, and the last needs two UTF-16 units.
	for group, want := range map[string]int32{"": 0, "g": 3, "polygenelubricants": 0, "console-consumer": 40, "😀": 49} {
		if got := InternalPartition(GroupLog(group)); got != (TopicPartition{OffsetsTopic, want}) {
			t.Errorf("%q is in %v, want partition %d", group, got, want)
		}
	}
}
