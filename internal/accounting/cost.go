package accounting

// etcd's file is a B+tree of pages. Each version of a key, and each tombstone,
// is one record, appended to the last leaf. A leaf is closed when the next
// record would fill it past 90%, but it holds at least two records, and then
// takes as many whole pages as they need.
const (
	pageBytes = 4096
	leafBytes = pageBytes * 9 / 10
	// branchBytes is a leaf's entry in the page above it.
	branchBytes = 37
	// A record has a header, its revision, and the fields of a KeyValue, which
	// are longer with a lease and with high revisions.
	usualRecordOverhead = 48
	worstRecordOverhead = 88
)

// A lease's record is as large as that of a key and value of LeaseSize, and adds at
// most LeaseCost to etcd's file.
const (
	LeaseSize = 16
	LeaseCost = 128
)

// Footprint estimates the bytes of etcd's file that a record takes, where size
// is the length of its key and value. It is right for records that lie among
// others of their size.
func Footprint(size int64) int64 {
	record := size + usualRecordOverhead
	records := max(2, leafBytes/record)
	pages := (records*record + pageBytes - 1) / pageBytes
	return (pages*pageBytes + branchBytes) / records
}

// Cost is the most that a record adds to etcd's file, whatever the sizes of its
// neighbours. A record that is large beside a page may both close a leaf that
// is nearly empty and leave most of its own last page unused.
//
// It holds for a run of writes, not for each: the file grows by whole pages,
// and each commit also copies the last leaf, with up to four records in it.
func Cost(size int64) int64 {
	record := size + worstRecordOverhead
	if record <= pageBytes/8 {
		return record + record/2
	}
	return record + record/4 + 2*min(record, pageBytes)
}

// TombstoneCost is what deleting a key of that length adds to etcd's file. A
// tombstone has none of a version's numbers, so a version's footprint covers it.
func TombstoneCost(keyLength int) int64 { return Footprint(int64(keyLength)) }
