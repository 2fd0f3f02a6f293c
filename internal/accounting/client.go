package accounting

import "unique"

// Identity is what the proxy knows of a client. All of it is the client's own text.
type Identity struct {
	Address     string // without the port, which changes with every connection
	Certificate string // its CN
	User        string // of etcd
}

// Client is an Identity that takes one word to keep and to compare. The zero Client
// stands for all who do not come through this proxy.
type Client = unique.Handle[Identity]
