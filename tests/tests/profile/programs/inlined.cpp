namespace shop {
struct Cart {
    unsigned long sum = 1;
    __attribute__((always_inline)) void add(unsigned long item) {
        sum = (sum * 31 + item) % 1000003; // hot
    }
};
}

int main(int count, char **) {
    shop::Cart cart;
    for (unsigned long item = 0; item < 80000000ul * count; item++)
        cart.add(item); // call
    return cart.sum == 1000003 - (unsigned long)count;
}
