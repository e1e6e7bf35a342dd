//! Folds the name of a container outside Kubernetes to one that its next run will have too.

use super::{
    generated::{Place, is_hex, lasting_part},
    pod::is_gitlab_job,
    words::basename,
};

/// Docker and Podman name a container `ADJECTIVE_SURNAME` if nobody else does.
const ADJECTIVES: &str = "admiring adoring affectionate agitated amazing angry awesome beautiful \
    blissful bold boring brave busy charming clever compassionate competent condescending confident \
    cool cranky crazy dazzling determined distracted dreamy eager ecstatic elastic elated elegant \
    eloquent epic exciting fervent festive flamboyant focused friendly frosty funny gallant gifted \
    goofy gracious great happy hardcore heuristic hopeful hungry infallible inspiring intelligent \
    interesting jolly jovial keen kind laughing loving lucid magical modest musing mystifying \
    naughty nervous nice nifty nostalgic objective optimistic peaceful pedantic pensive practical \
    priceless quirky quizzical recursing relaxed reverent romantic sad serene sharp silly sleepy \
    stoic strange stupefied suspicious sweet tender thirsty trusting unruffled upbeat vibrant \
    vigilant vigorous wizardly wonderful xenodochial youthful zealous zen";
const SURNAMES: &str = "agnesi albattani allen almeida antonelli archimedes ardinghelli aryabhata \
    austin babbage banach banzai bardeen bartik bassi beaver bell benz bhabha bhaskara black \
    blackburn blackwell bohr booth borg bose bouman boyd brahmagupta brattain brown buck burnell \
    cannon carson cartwright carver cerf chandrasekhar chaplygin chatelet chatterjee chaum chebyshev \
    clarke cohen colden cori cray curie curran darwin davinci dewdney dhawan diffie dijkstra dirac \
    driscoll dubinsky easley edison einstein elbakyan elgamal elion ellis engelbart euclid euler \
    faraday feistel fermat fermi feynman franklin gagarin galileo galois ganguly gates gauss germain \
    goldberg goldstine goldwasser golick goodall gould greider grothendieck haibt hamilton haslett \
    hawking heisenberg hellman hermann herschel hertz heyrovsky hodgkin hofstadter hoover hopper \
    hugle hypatia ishizaka jackson jang jemison jennings jepsen johnson joliot jones kalam kapitsa \
    kare keldysh keller kepler khayyam khorana kilby kirch knuth kowalevski lalande lamarr lamport \
    leakey leavitt lederberg lehmann lewin lichterman liskov lovelace lumiere mahavira margulis \
    matsumoto maxwell mayer mccarthy mcclintock mclaren mclean mcnulty meitner mendel mendeleev \
    meninsky merkle mestorf mirzakhani montalcini moore morse moser murdock napier nash neumann \
    newton nightingale nobel noether northcutt noyce panini pare pascal pasteur payne perlman pike \
    poincare poitras proskuriakova ptolemy raman ramanujan rhodes ride ritchie robinson roentgen \
    rosalind rubin saha sammet sanderson satoshi shamir shannon shaw shirley shockley shtern \
    sinoussi snyder solomon spence stonebraker sutherland swanson swartz swirles taussig tesla tharp \
    thompson torvalds tu turing varahamihira vaughan villani visvesvaraya volhard wescoff wilbur \
    wiles williams williamson wilson wing wozniak wright wu yalow yonath zhukovsky";

/// One that has no lasting name goes by its `image`. Empty if that has none either.
pub fn container_name(name: &str, image: &str) -> String {
    if is_gitlab_job(name) {
        return "runner".to_owned();
    }
    let own = lasting_part(name, Place::Workload).filter(|_| !is_drawn_by_runtime(name));
    own.or_else(|| image_name(image)).unwrap_or_default()
}

fn is_drawn_by_runtime(name: &str) -> bool {
    let lists = |list: &str, word| list.split_ascii_whitespace().any(|it| it == word);
    // A digit is added to a name that is taken.
    let name = name.strip_suffix(|c: char| c.is_ascii_digit()).unwrap_or(name);
    name.split_once('_')
        .is_some_and(|(first, last)| lists(ADJECTIVES, first) && lists(SURNAMES, last))
}

/// `redis`, from `registry.example:5000/library/redis:7@sha256:…`.
fn image_name(image: &str) -> Option<String> {
    let name = basename(image).split([':', '@']).next()?;
    let is_id = name == "sha256" || is_hex(name) && name.len() >= 12;
    lasting_part(name, Place::Workload).filter(|_| !is_id)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_container_has_the_name_that_lasts() {
        for (name, image, lasting) in [
            ("quirky_einstein", "registry.example:5000/library/redis:7", "redis"),
            ("zen_wu3", "alpine@sha256:0a4e", "alpine"),
            ("zen_wu", "sha256:0a4e", ""),
            ("zen_wu", "", ""),
            ("happy_path", "shop", "happy_path"),
            ("redis-4fef9fed-d03e-cbac-d480-8f4d4bc45ecb", "cache", "redis"),
            ("runner-k3xw9zab-project-27-concurrent-0-5b1f0a9c3d7e2468-build", "ruby", "runner"),
            ("4fef9fed-d03e-cbac-d480-8f4d4bc45ecb", "postgres:16", "postgres"),
            ("minio-2", "minio", "minio-2"),
        ] {
            assert_eq!(super::container_name(name, image), lasting, "{name}");
        }
    }
}
