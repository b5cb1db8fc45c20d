package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
)

func deleteTopicsAPI() api { return handle(versions{0, 6}, exclusive, (*Server).deleteTopics) }

func (s *Server) deleteTopics(ctx context.Context, _ session, req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) error {
	refs := deletionRefs(req)
	itself := func(ref catalog.Ref) catalog.Ref { return ref }
	named := countByKey(refs, itself)
	refs = firstOfEach(refs, itself)
	found := s.findLatest(ctx, refs)
	resolved := countByKey(found, func(l lookup) meta.UUID {
		if l.err != nil {
			return meta.UUID{}
		}
		return l.topic.UUID
	})

	for i, ref := range refs {
		byID := ref.ID != meta.UUID{}
		out := kmsg.DeleteTopicsResponseTopic{TopicID: ref.ID}
		if !byID {
			out.Topic = new(ref.Name)
		}
		topic, err := found[i].topic, found[i].forChange().err
		switch {
		case byID && ref.Name != "":
			err = refuse(kerr.InvalidRequest, "give a topic's name or its id, not both")
		case named[ref] > 1 || err == nil && resolved[topic.UUID] > 1:
			err = errNamedTwice("topic")
		case err == nil:
			out.Topic, out.TopicID = &topic.Name, topic.UUID
			err = s.cfg.ControlPlane.Topics.Delete(ctx, topic.ID)
			s.invalidateCatalog(err, false)
		}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err)
		resp.Topics = append(resp.Topics, out)
	}
	return nil
}

func deletionRefs(req *kmsg.DeleteTopicsRequest) []catalog.Ref {
	var refs []catalog.Ref
	for _, name := range req.TopicNames {
		refs = append(refs, catalog.Ref{Name: name})
	}
	for _, t := range req.Topics {
		ref := catalog.Ref{ID: t.TopicID}
		if t.Topic != nil {
			ref.Name = *t.Topic
		}
		refs = append(refs, ref)
	}
	return refs
}
