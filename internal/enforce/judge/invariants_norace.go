//go:build !race

package judge

const checksInvariants = false
