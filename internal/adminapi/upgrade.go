package adminapi

// UpgradeRequest is the body of POST /v1/upgrade.
type UpgradeRequest struct {
	DryRun bool `json:"dry_run,omitempty"`
}

// Upgrade answers it. From and To are format levels, and equal if there was nothing to do.
type Upgrade struct {
	From    int      `json:"from"`
	To      int      `json:"to"`
	DryRun  bool     `json:"dry_run"`
	Enables []string `json:"enables"`
}

// Format is the cluster's format level.
type Format struct {
	Level   int      `json:"level"`
	Newest  int      `json:"newest"`  // that this broker knows
	Waiting []string `json:"waiting"` // what needs a higher level
}
