// Package plan decides how room in etcd's file is reclaimed. It has no clock and
// does no I/O: it is shown etcd, and answers with the next step.
//
// There are three actions, from the harmless to the delicate:
//
//   - Compacting turns history into free pages. It pauses nobody, so it needs only a quorum.
//   - Defragmenting takes the free pages out of one member's file. That member answers
//     nothing meanwhile, so all others must be healthy, and only one may go at a time.
//   - Disarming ends the NOSPACE alarm. Any member whose file has no room raises it again.
//
// Each step follows from what etcd looks like now, and nothing is stored. So a
// reclaimer may die at any point, and it or another goes on from there.
package plan
