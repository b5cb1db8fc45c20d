package admin

import (
	"context"
	"net/http"
	"slices"
	"strconv"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

func configRoutes() []route {
	routes := []route{handle("GET /v1/config/prefixes", (*backend).listPrefixes)}
	for _, path := range []string{"/v1/config/cluster", "/v1/config/prefixes/{prefix}", "/v1/config/topics/{topic}"} {
		routes = append(routes, handle("GET "+path, (*backend).getSettings), handle("PATCH "+path, (*backend).changeSettings))
	}
	return routes
}

// Setting is the effective value of one key.
type Setting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source"`           // topic, prefix, cluster or default
	Prefix string `json:"prefix,omitempty"` // the one that is the source
	Inert  bool   `json:"inert,omitempty"`  // whether the key has no effect
}

// SettingList answers a GET of a topic's, a prefix's or the cluster's settings. It
// has the keys that have an effect or are set; with ?all=true, every key; and with
// ?key=NAME, which can be repeated, those named.
type SettingList struct {
	Settings []Setting `json:"settings"`
}

// PrefixPolicy is what is set on one prefix.
type PrefixPolicy struct {
	Prefix string            `json:"prefix"`
	Values map[string]string `json:"values"`
}

// PrefixList answers GET /v1/config/prefixes.
type PrefixList struct {
	Prefixes []PrefixPolicy `json:"prefixes"`
}

func (b *backend) listPrefixes(r *http.Request, _ none) (PrefixList, error) {
	layers, err := b.ControlPlane.Topics.Prefixes(r.Context())
	prefixes := make([]PrefixPolicy, len(layers))
	for i, layer := range layers {
		prefixes[i] = PrefixPolicy(layer)
	}
	return PrefixList{prefixes}, err
}

func (b *backend) getSettings(r *http.Request, _ none) (SettingList, error) {
	query := r.URL.Query()
	all, err := strconv.ParseBool(query.Get("all"))
	if err != nil && query.Has("all") {
		return SettingList{}, refuse(http.StatusBadRequest, "all is %.100q, want true or false", query.Get("all"))
	}
	scope, err := b.readConfigScope(r)
	if err != nil {
		return SettingList{}, err
	}
	names, err := scope.storedNames(query["key"])
	if err != nil {
		return SettingList{}, err
	}
	return SettingList{scope.describe(func(entry settings.Entry) bool {
		if len(names) > 0 {
			return slices.Contains(names, entry.Key)
		}
		return all || !entry.Inert || entry.Source != settings.Default
	})}, nil
}

// configScope is the topic, the prefix or the cluster that a path names.
type configScope struct {
	at     settings.Source
	name   string // empty for the cluster
	policy meta.Policy
	layers settings.Layers // one snapshot of all that bears on it
}

// readConfigScope passes the catalog by, so that it sees every acknowledged change.
func (b *backend) readConfigScope(r *http.Request) (configScope, error) {
	if topic := r.PathValue("topic"); topic != "" {
		return b.readTopicScope(r.Context(), topic)
	}
	prefix, at := r.PathValue("prefix"), settings.Cluster
	if prefix != "" {
		if err := meta.CheckPrefix(prefix); err != nil {
			return configScope{}, err
		}
		at = settings.Prefix
	}
	layers, err := b.ControlPlane.Topics.PrefixLayers(r.Context(), prefix)
	return configScope{at, prefix, meta.Policy{Prefix: prefix}, layers}, err
}

func (b *backend) readTopicScope(ctx context.Context, name string) (configScope, error) {
	if err := meta.CheckTopicName(name); err != nil {
		return configScope{}, err
	}
	topics, err := b.ControlPlane.Topics.Find(ctx, []string{name}, nil)
	if err != nil {
		return configScope{}, err
	}
	if len(topics) == 0 {
		return configScope{}, refuse(http.StatusNotFound, "topic %q does not exist", name)
	}
	return configScope{settings.Topic, name, meta.Policy{Topic: topics[0].ID}, topics[0].Layers}, nil
}

func (s configScope) storedNames(keys []string) (names []string, err error) {
	names = make([]string, len(keys))
	for i, key := range keys {
		if names[i], err = settings.Name(s.at, key); err != nil {
			return nil, err
		}
	}
	return names, nil
}

func (s configScope) describe(wanted func(settings.Entry) bool) []Setting {
	entries := s.layers.DescribeTopic
	if s.at == settings.Cluster {
		entries = s.layers.DescribeCluster
	}
	described := []Setting{}
	for _, entry := range entries() {
		if wanted(entry) {
			described = append(described, Setting{entry.Key, entry.Value, entry.Source.String(), entry.Chain[0].Prefix, entry.Inert})
		}
	}
	return described
}
