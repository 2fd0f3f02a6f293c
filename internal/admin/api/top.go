package api

// Top is the answer of /api/v1/top.
type Top struct {
	Largest []KeySize   `json:"largest"`
	Hottest []KeyWrites `json:"hottest"`
	// RunningSeconds is the time since the proxy started, which Hottest covers.
	RunningSeconds int64 `json:"running_seconds,omitempty"`
	// WrittenBytes is all that was written, in earlier runs too.
	WrittenBytes uint64 `json:"written_bytes,omitempty"`
	// Writers covers the last 5 to 10 minutes. So does Leases, which counts each grant
	// as a write, and is given only for all keys.
	Writers []Writer `json:"writers,omitempty"`
	Leases  []Writer `json:"leases,omitempty"`
}

// KeySize is a key and its size.
type KeySize struct {
	Key      string `json:"key"`
	ShortKey string `json:"short_key,omitempty"` // like a Group's ShortName
	Bytes    int64  `json:"bytes"`
}

// KeyWrites is what was written to a key.
type KeyWrites struct {
	Key          string `json:"key"`
	ShortKey     string `json:"short_key,omitempty"`
	Writes       uint64 `json:"writes"`
	WrittenBytes uint64 `json:"written_bytes"`
	// Estimate says that earlier writes may have gone uncounted, so that both
	// figures are lower bounds.
	Estimate bool `json:"estimate,omitempty"`
}

// Writer is what one client has put for one field manager. Its names are
// percent-encoded, as keys are.
type Writer struct {
	// Elsewhere stands for all who did not come through this replica, and have no address.
	Elsewhere   bool   `json:"elsewhere,omitempty"`
	Address     string `json:"address,omitempty"`
	Certificate string `json:"certificate,omitempty"` // its CN
	User        string `json:"user,omitempty"`
	Manager     string `json:"manager,omitempty"`

	Writes       uint64 `json:"writes"`
	WrittenBytes uint64 `json:"written_bytes"`
	SecondsAgo   int64  `json:"seconds_ago"` // of its last write
	Estimate     bool   `json:"estimate,omitempty"`
}
