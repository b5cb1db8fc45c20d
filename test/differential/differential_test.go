package differential

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/test/harness"
)

const (
	// workers is how many random sequences run at once. Each has topics and groups of its own.
	workers = 16
	// sequenceSteps is the length of a random sequence. A step is one request or a few.
	sequenceSteps = 300
)

// generator makes the requests of one API.
type generator struct {
	key kmsg.Key
	// edges sends the chosen cases.
	edges func(*scenario)
	// random sends a request, and any that must follow it. weight is its share of all steps.
	random func(*scenario)
	weight int
}

func generators() []generator {
	return []generator{
		{kmsg.ApiVersions, apiVersionsEdges, randomAPIVersions, 1},
		{kmsg.SASLHandshake, saslEdges, randomSASL, 1},
		{kmsg.Metadata, metadataEdges, randomMetadata, 6},
		{kmsg.DescribeCluster, describeClusterEdges, randomDescribeCluster, 1},
		{kmsg.DescribeLogDirs, describeLogDirsEdges, randomDescribeLogDirs, 2},
		{kmsg.CreateTopics, createTopicsEdges, randomCreateTopics, 3},
		{kmsg.DeleteTopics, deleteTopicsEdges, randomDeleteTopics, 1},
		{kmsg.CreatePartitions, createPartitionsEdges, randomCreatePartitions, 2},
		{kmsg.AlterPartitionAssignments, reassignmentEdges, randomReassignment, 1},
		{kmsg.ListPartitionReassignments, listReassignmentsEdges, randomListReassignments, 1},
		{kmsg.DescribeConfigs, describeConfigsEdges, randomDescribeConfigs, 3},
		{kmsg.AlterConfigs, alterConfigsEdges, randomAlterConfigs, 2},
		{kmsg.IncrementalAlterConfigs, incrementalAlterConfigsEdges, randomIncrementalAlterConfigs, 3},
		{kmsg.InitProducerID, initProducerIDEdges, randomInitProducerID, 2},
		{kmsg.Produce, produceEdges, randomProduce, 24},
		{kmsg.Fetch, fetchEdges, randomFetch, 16},
		{kmsg.ListOffsets, listOffsetsEdges, randomListOffsets, 10},
		{kmsg.OffsetForLeaderEpoch, offsetForLeaderEpochEdges, randomOffsetForLeaderEpoch, 3},
		{kmsg.DeleteRecords, deleteRecordsEdges, randomDeleteRecords, 3},
		{kmsg.FindCoordinator, findCoordinatorEdges, randomFindCoordinator, 2},
		{kmsg.JoinGroup, joinGroupEdges, randomJoinGroup, 6},
		{kmsg.SyncGroup, syncGroupEdges, randomSyncGroup, 6},
		{kmsg.Heartbeat, heartbeatEdges, randomHeartbeat, 4},
		{kmsg.LeaveGroup, leaveGroupEdges, randomLeaveGroup, 4},
		{kmsg.OffsetCommit, offsetCommitEdges, randomOffsetCommit, 8},
		{kmsg.OffsetFetch, offsetFetchEdges, randomOffsetFetch, 6},
		{kmsg.OffsetDelete, offsetDeleteEdges, randomOffsetDelete, 2},
		{kmsg.DescribeGroups, describeGroupsEdges, randomDescribeGroups, 3},
		{kmsg.ListGroups, listGroupsEdges, randomListGroups, 2},
		{kmsg.DeleteGroups, deleteGroupsEdges, randomDeleteGroups, 2},
		{kmsg.ConsumerGroupHeartbeat, consumerHeartbeatEdges, randomConsumerHeartbeat, 16},
		{kmsg.ConsumerGroupDescribe, consumerDescribeEdges, randomConsumerDescribe, 4},
		{kmsg.AddPartitionsToTxn, addPartitionsToTxnEdges, randomTransactionalWrite, 10},
		{kmsg.AddOffsetsToTxn, addOffsetsToTxnEdges, randomAddOffsetsToTxn, 1},
		{kmsg.TxnOffsetCommit, txnOffsetCommitEdges, randomTxnOffsetCommit, 3},
		{kmsg.EndTxn, endTxnEdges, randomEndTxn, 6},
		{kmsg.DescribeTransactions, describeTransactionsEdges, randomTransactionalRead, 12},
		{kmsg.ListTransactions, listTransactionsEdges, randomListTransactions, 1},
		{kmsg.DescribeProducers, describeProducersEdges, randomDescribeProducers, 1},
		{kmsg.CreateACLs, createACLsEdges, randomCreateACLs, 1},
		{kmsg.DescribeACLs, describeACLsEdges, randomDescribeACLs, 1},
		{kmsg.DeleteACLs, deleteACLsEdges, randomDeleteACLs, 1},
		{kmsg.AlterClientQuotas, alterQuotasEdges, randomAlterQuotas, 1},
		{kmsg.DescribeClientQuotas, describeQuotasEdges, randomDescribeQuotas, 1},
		{kmsg.DescribeUserSCRAMCredentials, describeCredentialsEdges, randomDescribeCredentials, 1},
		{kmsg.AlterUserSCRAMCredentials, alterCredentialsEdges, randomAlterCredentials, 1},
	}
}

func TestCompatAnswersAreKafkasButForTheKnownDifferences(t *testing.T) {
	onlyInCompat(t)
	r := startRig(t)
	t.Run("edges", r.runEdgeCases)
	t.Run("random", func(t *testing.T) { r.runRandomSequences(t, "s", *requestsFlag, randomSequence) })
	t.Run("rules", func(t *testing.T) {
		r.runRandomSequences(t, "r", (*requestsFlag+1)/2, tenantSequence)
		r.tally.logTenants(t)
	})
	r.tally.logCounts(t)
}

func (r *rig) runEdgeCases(t *testing.T) {
	var (
		ran     atomic.Int64
		running sync.WaitGroup
	)
	// These change or list what all scenarios see: the settings of the cluster, the group with the empty name, quotas or users.
	exclusive := apis{
		kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs, kmsg.DeleteGroups, kmsg.AlterClientQuotas, kmsg.DescribeClientQuotas, kmsg.DescribeUserSCRAMCredentials,
	}
	for _, alone := range []bool{true, false} {
		for i, g := range generators() {
			if alone != slices.Contains(exclusive, g.key) {
				continue
			}
			running.Go(func() {
				t.Run(g.key.Name(), func(t *testing.T) {
					ran.Add(1)
					r.newScenario(t, fmt.Sprintf("e%d-", i), nil).run(g.edges)
				})
			})
			if alone {
				running.Wait()
			}
		}
	}
	running.Wait()
	if int(ran.Load()) == len(generators()) { // not so under -run
		r.tally.wantEveryVersionSent(t, r.ebb.versions)
		r.tally.wantEveryKnownDifferenceSeen(t)
	}
	t.Logf("%d requests, in %d versions of %d APIs", r.tally.requests.Load(), len(r.tally.sent), len(r.ebb.versions))
}

func (r *rig) runRandomSequences(t *testing.T, prefix string, requests int, sequence func(*scenario)) {
	var (
		sequences atomic.Uint64
		running   sync.WaitGroup
	)
	began, before := time.Now(), r.tally.requests.Load()
	sent := func() int { return int(r.tally.requests.Load() - before) }
	for worker := range min(workers, requests) {
		running.Go(func() {
			t.Run(fmt.Sprint("worker", worker), func(t *testing.T) {
				for sent() < requests {
					seed := *seedFlag + sequences.Add(1) - 1
					r.newScenario(t, fmt.Sprint(prefix, seed, "-"), &seed).run(sequence)
				}
			})
		})
	}
	running.Wait()
	t.Logf("%d requests in %d sequences from seed %d, in %v", sent(), sequences.Load(), *seedFlag, time.Since(began).Round(time.Second))
}

func randomSequence(s *scenario) {
	steps := s.beginSequence()
	for range sequenceSteps {
		pick(s, steps...).random(s)
	}
}

// beginSequence creates topics, and returns each generator as often as its weight says.
func (s *scenario) beginSequence() (steps []generator) {
	s.createTopic("a", 1+s.rand.Int32N(3))
	s.createTopic("b", 1+s.rand.Int32N(2))
	for _, g := range generators() {
		steps = append(steps, slices.Repeat([]generator{g}, g.weight)...)
	}
	return steps
}

// rig is the two brokers, and what has been seen of them.
type rig struct {
	kafka, ebb server
	began      time.Time
	tally      *tally
}

func startRig(t *testing.T) *rig {
	r := &rig{began: time.Now(), tally: newTally()}
	r.kafka = startKafka(t)
	ebb := newStack(t).Start(fmt.Sprint("--broker-id=", nodeID), "--listener=SASL://127.0.0.1:0?auth=sasl",
		"--group-initial-delay=0", fmt.Sprintf("--group-session-timeout=%dms", sessionMillis))
	for _, args := range [][]string{
		{"user", "set", saslUser, "--role", "admin"},
		{"acl", "allow", "ANONYMOUS", "all", "--topic=*", "--group=*", "--transactional-id=*", "--cluster"}, // or the first rule would lock the scenarios out
	} {
		harness.Ebb(args...).WithEnv("EBB_ADMIN=" + ebb.HTTP).WithInput(saslPassword + "\n").Succeeds(t)
	}
	r.ebb = describeServer(t, ebb.Kafka, ebb.Listener("SASL"))
	c := &conn{addr: r.ebb.addr}
	defer c.close()
	ask[*kmsg.JoinGroupResponse](t, c, at(3, joinGroup("first", "t", "range"))) // so that Ebb lists its internal topic, as Kafka does by now
	return r
}
