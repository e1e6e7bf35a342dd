/** Split SECONDS */
public class Split {
    static long sink;

    static void count() {
        for (int n = 0; n < 1_000_000; n++) sink = (sink * 31 + n) % 1_000_003;
    }

    public static void main(String[] args) {
        System.out.println(0);
        for (long end = System.nanoTime() + 1_000_000_000L * Long.parseLong(args[0]); System.nanoTime() < end; ) count();
    }
}
