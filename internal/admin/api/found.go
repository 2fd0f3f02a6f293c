package api

// Found is the answer of /api/v1/find: the names of groups and pseudo-groups, in order.
type Found struct {
	Groups []string `json:"groups"`
}
