package adminapi

// The query parameters of a GET of settings.
const (
	SettingsParamAll = "all" // true also lists the keys that have no effect and are not set
	SettingsParamKey = "key" // lists only this key; can be repeated
)

// Setting is the effective value of one key.
type Setting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source"`           // topic, prefix, cluster or default
	Prefix string `json:"prefix,omitempty"` // set if the source is a prefix
	Inert  bool   `json:"inert,omitempty"`  // whether the key has no effect
}

// SettingList answers a GET of a topic's, a prefix's or the cluster's settings. By
// default it has the keys that have an effect or are set.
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

// SettingsChange is the body of a PATCH of a topic's, a prefix's or the cluster's
// settings. It is applied atomically. Values are as Kafka's APIs take them.
type SettingsChange struct {
	Set    map[string]string `json:"set,omitempty"`
	Unset  []string          `json:"unset,omitempty"` // keys to inherit again
	DryRun bool              `json:"dry_run,omitempty"`
}

// ChangedSettings answers a [SettingsChange]. A dry run fills only Losses, and a real
// change only Settings.
type ChangedSettings struct {
	Settings []Setting   `json:"settings,omitzero"` // the keys named, as they are now
	Losses   []TopicLoss `json:"losses,omitzero"`   // one for each topic whose retention would differ
}

// TopicLoss is what a change would delete from a topic now, beyond what the current
// settings delete.
type TopicLoss struct {
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
	Bytes   int64  `json:"bytes"`
}
