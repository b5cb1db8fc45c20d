package admin

import (
	"fmt"
	"net/http"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
)

func undoRoutes() []route {
	return []route{
		handle("GET /v1/undo", (*backend).listUndoable),
		handle("POST /v1/undo/topic/{topic}", (*backend).undoTopic),
		handle("POST /v1/undo/trim/{topic}", (*backend).undoTrims),
	}
}

func (b *backend) listUndoable(r *http.Request, _ adminapi.Empty) (adminapi.UndoList, error) {
	list := adminapi.UndoList{Topics: []adminapi.Undoable{}, Trims: []adminapi.Undoable{}, Holds: []adminapi.UndoHold{}}
	name := r.URL.Query().Get(adminapi.UndoParamTopic)
	if err := meta.CheckTopicName(name); name != "" && err != nil {
		return list, err
	}
	holds, err := b.ControlPlane.Undo.Holds(r.Context(), adminapi.MaxUndoables)
	if err != nil {
		return list, err
	}
	for _, h := range holds {
		list.Holds = append(list.Holds, adminapi.UndoHold{Topic: h.Topic, Prefix: h.Prefix, Until: explainedTime(h.EndsAt)})
	}
	found, err := b.ControlPlane.Undo.List(r.Context(), name, adminapi.MaxUndoables)
	for _, u := range found {
		into := &list.Topics
		if u.DeletedAt == 0 {
			into = &list.Trims
		}
		*into = append(*into, adminapi.Undoable{
			ID: int32(u.ID), Topic: u.Topic, DeletedAt: explainedTime(u.DeletedAt), Partitions: u.Partitions, Records: u.Records, Bytes: u.Bytes, Until: explainedTime(u.EndsAt),
		})
	}
	return list, err
}

func (b *backend) undoTopic(r *http.Request, in adminapi.TopicUndo) (adminapi.Undone, error) {
	done, err := b.ControlPlane.Undo.Topic(r.Context(), meta.TopicUndo{Name: r.PathValue("topic"), ID: meta.TopicID(in.ID), As: in.As, DryRun: in.DryRun})
	b.Catalog.Invalidate() // a commit whose reply was lost may have been applied
	return adminapi.Undone(done), err
}

func (b *backend) undoTrims(r *http.Request, in adminapi.TrimUndo) (adminapi.Undone, error) {
	name := r.PathValue("topic")
	if err := meta.CheckTopicName(name); err != nil {
		return adminapi.Undone{}, err
	}
	topics, err := b.ControlPlane.Topics.Find(r.Context(), []string{name}, nil)
	if err != nil {
		return adminapi.Undone{}, err
	}
	if len(topics) == 0 {
		return adminapi.Undone{}, fmt.Errorf("%w: %s", meta.ErrUnknownTopic, name)
	}
	done, err := b.ControlPlane.Undo.Trims(r.Context(), topics[0].ID, in.DryRun)
	return adminapi.Undone(done), err
}
