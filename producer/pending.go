package producer

import "iter"

// pendingList holds the buffered deliveries that have not ended, oldest first. It
// links pages, not deliveries: removing one would then write to its neighbours,
// which are seldom in the cache.
type pendingList struct {
	first, last *page
	added       uint64
	counted     uint64 // added, as of the last run of uncounted
}

const pageSize = 28 // a page is then 256 bytes

type page struct {
	prev, next *page
	base       uint64 // how many deliveries were added before its first
	left       int    // slots that are in use, or have yet to be
	slots      [pageSize]*Delivery
}

func (l *pendingList) add(d *Delivery) {
	if d.slot = uint8(l.added % pageSize); d.slot == 0 {
		p := &page{prev: l.last, base: l.added, left: pageSize}
		if l.last == nil {
			l.first = p
		} else {
			l.last.next = p
		}
		l.last = p
	}
	d.page, l.last.slots[d.slot] = l.last, d
	l.added++
}

func (l *pendingList) remove(d *Delivery) {
	p := d.page
	if p == nil {
		return
	}
	d.page, p.slots[d.slot] = nil, nil
	if p.left--; p.left > 0 {
		return
	}
	if p.prev == nil {
		l.first = p.next
	} else {
		p.prev.next = p.next
	}
	if p.next == nil {
		l.last = p.prev
	} else {
		p.next.prev = p.prev
	}
}

// before yields those among the first n ever added. The loop may remove them.
func (l *pendingList) before(n uint64) iter.Seq[*Delivery] {
	return func(yield func(*Delivery) bool) {
		for p := l.first; p != nil && p.base < n; p = p.next {
			for _, d := range p.slots[:min(pageSize, n-p.base)] {
				if d != nil && !yield(d) {
					return
				}
			}
		}
	}
}

// oldest returns the first that before would yield, or nil.
func (l *pendingList) oldest(n uint64) *Delivery {
	for d := range l.before(n) {
		return d
	}
	return nil
}

// uncounted yields, in no order, those that were added since it last ran.
func (l *pendingList) uncounted(yield func(*Delivery) bool) {
	from := l.counted
	l.counted = l.added
	for p := l.last; p != nil && p.base+pageSize > from; p = p.prev {
		for _, d := range p.slots[max(from, p.base)-p.base : min(pageSize, l.added-p.base)] {
			if d != nil && !yield(d) {
				return
			}
		}
	}
}
