// Package soak runs seeded random traffic through real proxies, with one fault
// in each round, and checks every round: the history is linearizable, no hard
// group passes its limit at any revision, and usage equals a scan. At the end
// the proxies must return to rest.
//
// The seed fixes the order of faults and each client's choices. It cannot fix
// how they interleave.
package soak
