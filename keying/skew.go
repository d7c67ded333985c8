package keying

// Skew returns the largest load divided by the mean of the other loads. An even
// spread gives 1, and a lag of 5,000 on one partition with 5 on the others gives
// 1,000, however many partitions there are.
//
// Loads are counts, such as records or bytes. A mean below 1 counts as 1, which
// keeps the result finite when the other partitions are idle, and a negative load
// counts as 0. The result is never below 1, and is 1 for fewer than two loads.
func Skew(loads []int64) float64 {
	if len(loads) < 2 {
		return 1
	}
	var largest, others float64
	for _, load := range loads {
		l := float64(max(load, 0))
		others += min(l, largest)
		largest = max(l, largest)
	}
	return max(largest/max(others/float64(len(loads)-1), 1), 1)
}
