constexpr int SQUARES = 64, PIECES = 13, MEMORY = 16;
constexpr unsigned long long OTHER_SIDE = 0x9E3779B97F4A7C15ull;

extern "C" __global__ void zobrist_repeats(const unsigned long long* __restrict__ keys,
                                           const unsigned char* __restrict__ opening,
                                           const unsigned char* __restrict__ moves,
                                           const int* __restrict__ lengths,
                                           int* __restrict__ repeats, int games, int plies) {
    int game = blockIdx.x * blockDim.x + threadIdx.x;
    if (game >= games) return;
    unsigned char board[SQUARES];
    unsigned long long recent[MEMORY], key = 0;
    for (int square = 0; square < SQUARES; square++) {
        board[square] = opening[square];
        key ^= keys[square * PIECES + opening[square]];
    }
    int count = 0;
    for (int ply = 0; ply < lengths[game]; ply++) {
        int source = moves[(game * plies + ply) * 2], target = moves[(game * plies + ply) * 2 + 1];
        recent[ply % MEMORY] = key;
        int piece = board[source];
        key ^= keys[source * PIECES + piece] ^ keys[target * PIECES + board[target]] ^
               keys[target * PIECES + piece] ^ OTHER_SIDE;
        board[source] = 0;
        board[target] = piece;
        for (int k = 0; k < min(ply + 1, MEMORY); k++) {
            if (recent[k] == key) {
                count++;
                break;
            }
        }
    }
    repeats[game] = count;
}
