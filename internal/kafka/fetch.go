package kafka

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reader"
)

// maxFetchWait keeps a waiting client well clear of the idle timeout.
const maxFetchWait = time.Minute

// Version 4 is the first that can carry record batches.
func fetchAPI() api {
	begin := func(s *Server, client session, r request) step {
		return step{finish: func(ctx context.Context) reply {
			return reply{response: s.fetch(ctx, client, r.body.(*kmsg.FetchRequest))}
		}}
	}
	return api{key: kmsg.Fetch, versions: versions{4, 18}, mode: longPoll, begin: begin}
}

func (s *Server) fetch(ctx context.Context, client session, req *kmsg.FetchRequest) *fetchResponse {
	resp := &fetchResponse{req.ResponseKind().(*kmsg.FetchResponse), map[*kmsg.FetchResponseTopicPartition]batch.Run{}}
	// Session id 0 in each response declines a fetch session (KIP-227), so every fetch is a full
	// one.
	if req.SessionID != 0 && req.SessionEpoch > 0 {
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return resp
	}
	read := reader.Request{
		MinBytes: int(req.MinBytes),
		MaxBytes: int(req.MaxBytes), // the reader caps it
		MaxWait:  min(max(time.Duration(req.MaxWaitMillis)*time.Millisecond, 0), maxFetchWait),
		Reserve:  client.reserveRecords,

		LeaderEpoch: s.leaderEpoch(),
	}
	ctx, cancel := context.WithTimeout(ctx, read.MaxWait+requestTimeout)
	defer cancel()

	var slots []*kmsg.FetchResponseTopicPartition // one for each range
	asked := map[meta.LogID]bool{}
	found := s.find(ctx, fetchRefs(req))
	for i, t := range req.Topics {
		outs := make([]kmsg.FetchResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: outs})
		for j, in := range t.Partitions {
			out := &outs[j]
			out.Default()
			out.Partition, out.HighWatermark = in.Partition, -1
			log, err := s.logAtEpoch(found[i], in.Partition, in.CurrentLeaderEpoch)
			if err == nil && asked[log] { // each mention would be looked up and answered
				err = errNamedTwice("partition")
			}
			if s.leaving.Load() {
				err = refuse(kerr.NotLeaderForPartition, "the broker has left the cluster")
			}
			if err != nil {
				out.ErrorCode, read.MaxWait = s.code(req, err), 0 // an error is worth sending at once
				continue
			}
			slots, asked[log] = append(slots, out), true
			read.Ranges = append(read.Ranges, meta.Range{Log: log, Offset: in.FetchOffset, MaxBytes: int(in.PartitionMaxBytes)})
		}
	}
	if len(slots) == 0 {
		return resp
	}
	results := s.cfg.Reader.Fetch(ctx, read)
	ended := s.checkEpochUnchanged(read.LeaderEpoch)
	for i, result := range results {
		out, err := slots[i], cmp.Or(ended, result.Err)
		if out.ErrorCode = s.code(req, err); err != nil {
			continue
		}
		// Without transactions, everything that is committed is stable.
		out.HighWatermark, out.LastStableOffset, out.LogStartOffset = result.Bounds.End, result.Bounds.End, result.Bounds.Start
		resp.records[out] = result.Records
	}
	return resp
}

func fetchRefs(req *kmsg.FetchRequest) []catalog.Ref {
	refs := make([]catalog.Ref, len(req.Topics))
	for i, t := range req.Topics {
		refs[i] = catalog.Ref{Name: t.Topic, ID: t.TopicID}
		for _, p := range t.Partitions {
			refs[i].Partitions = max(refs[i].Partitions, int(p.Partition)+1)
		}
	}
	return refs
}
