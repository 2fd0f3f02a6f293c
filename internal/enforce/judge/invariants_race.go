//go:build race

package judge

const checksInvariants = true
