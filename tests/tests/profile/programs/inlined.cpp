namespace shop { // The loop is on the hot line, so that no sample can slip off it to the caller.
struct Cart {
    unsigned long sum = 1;
    __attribute__((always_inline)) void add(unsigned long item) {
        for (int round = 0; round < 1000; round++) sum = (sum * 31 + item) % 1000003; // hot
    }
};
}

int main(int count, char **) {
    shop::Cart cart;
    for (unsigned long item = 0; item < 80000ul * count; item++)
        cart.add(item); // call
    return cart.sum == 1000003 - (unsigned long)count;
}
