package main

func Example() {
	main()
	// Output: deducting 42 under the lock: true
}
