package differential

func pick[T any](s *scenario, choices ...T) T { return choices[s.rand.IntN(len(choices))] }

// oneIn is true once in n times.
func (s *scenario) oneIn(n int) bool { return s.rand.IntN(n) == 0 }

// mostly returns usual, but once in n times one of the others.
func mostly[T any](s *scenario, n int, usual T, others ...T) T {
	if s.oneIn(n) {
		return pick(s, others...)
	}
	return usual
}

// some makes a list that has most often one entry, and seldom none.
func some[T any](s *scenario, entry func() T) []T {
	list := []T{}
	for range pick(s, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3) {
		list = append(list, entry())
	}
	return list
}

// firstOfEach drops the entries whose key has occurred.
func firstOfEach[T any, Key comparable](entries []T, key func(T) Key) []T {
	list, seen := []T{}, map[Key]bool{}
	for _, e := range entries {
		if !seen[key(e)] {
			list, seen[key(e)] = append(list, e), true
		}
	}
	return list
}

// target is a topic and some of its partitions, any of which may not exist.
type target struct {
	name       string
	id         [16]byte
	partitions []int32
}

// targets seldom names a topic or a partition twice.
func (s *scenario) targets() []target {
	if s.oneIn(10) {
		return some(s, s.target)
	}
	return s.distinctTargets()
}

func (s *scenario) distinctTargets() []target {
	targets := firstOfEach(some(s, s.target), func(t target) string { return t.name })
	for i, t := range targets {
		targets[i].partitions = firstOfEach(t.partitions, func(p int32) int32 { return p })
	}
	return targets
}

func (s *scenario) target() target {
	name := s.topicName()
	return target{name, s.topicID(name), some(s, func() int32 { return s.partitionOf(name) })}
}

func (s *scenario) topicName() string {
	return mostly(s, 25, s.prefix+pick(s, "a", "a", "a", "b", "b", "c", appendTimeTopic), "", ".", "no spaces")
}

// topicID is that of the latest topic of that name, which may have been deleted.
func (s *scenario) topicID(name string) [16]byte {
	if topic := s.topics[name]; topic != nil {
		return topic.id
	}
	var id [16]byte
	copy(id[:], name[max(len(name)-len(id), 0):]+"?")
	return id
}

func (s *scenario) partitionOf(name string) int32 {
	count := int32(1)
	if topic := s.topics[name]; topic != nil {
		count = max(topic.partitions, 1)
	}
	return mostly(s, 15, s.rand.Int32N(count), -1, count, 1<<31-1)
}

// offsetIn is most often in the partition's log, or at its end.
func (s *scenario) offsetIn(name string, partition int32) int64 {
	var end int64
	if topic := s.topics[name]; topic != nil {
		end = topic.ends[partition]
	}
	return mostly(s, 5, s.rand.Int64N(end+1), 0, end, end, end+1, -1, -2)
}

func (s *scenario) leaderEpoch() int32 { return mostly(s, 12, pick[int32](s, -1, 0), 1, -2) }
