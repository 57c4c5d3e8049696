//! Checking, converting and shrinking images.

use std::{path::Path, sync::Arc};

use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage, codecs::jpeg::JpegEncoder,
    metadata::Orientation,
};
use tokio::sync::Semaphore;

use super::store::off_thread;
use crate::{error::Fallible, feed::file_name_from};

/// How many images are decoded at once, which bounds the memory that they take.
const AT_ONCE: usize = 4;
const JPEG_QUALITY: u8 = 85;

/// What the files stage does to images. JPEG, PNG, GIF and WebP are read.
#[derive(Clone, Debug)]
#[must_use]
pub struct Images {
    min_size: (u32, u32),
    max_pixels: u64,
    thumbnails: Vec<(String, u32, u32)>,
    permits: Arc<Semaphore>,
}

pub(super) struct Converted {
    /// `None` if the download is an upright JPEG already.
    pub(super) full: Option<Vec<u8>>,
    pub(super) thumbnails: Vec<(String, Vec<u8>)>,
}

impl Default for Images {
    fn default() -> Self {
        Self {
            min_size: (0, 0),
            max_pixels: 50_000_000,
            thumbnails: Vec::new(),
            permits: Arc::new(Semaphore::new(AT_ONCE)),
        }
    }
}

impl Images {
    /// Any size up to 50 million pixels, and no thumbnails.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves out images that are narrower or lower than this.
    pub fn min_size(mut self, width: u32, height: u32) -> Self {
        self.min_size = (width, height);
        self
    }

    /// Leaves out, without decoding them, images of more pixels than this.
    pub fn max_pixels(mut self, pixels: u64) -> Self {
        self.max_pixels = pixels;
        self
    }

    /// Also stores each image in `thumbs/NAME/`, shrunk to fit this size.
    pub fn thumbnail(mut self, name: &str, width: u32, height: u32) -> Self {
        self.thumbnails.push((file_name_from(name), width.max(1), height.max(1)));
        self
    }

    pub(super) async fn convert(&self, file: &Path) -> Fallible<Converted> {
        let _permit = self.permits.acquire().await?;
        let (images, file) = (self.clone(), file.to_owned());
        off_thread(move || images.convert_now(&file)).await
    }

    fn convert_now(&self, file: &Path) -> Fallible<Converted> {
        let mut limits = Limits::default();
        // The widest pixel has four channels of 16 bits. The rest is for the decoder's own tables.
        limits.max_alloc = Some(self.max_pixels.saturating_mul(8).saturating_add(16 << 20));
        let mut reader = ImageReader::open(file)?.with_guessed_format()?;
        let is_jpeg = reader.format() == Some(ImageFormat::Jpeg);
        reader.limits(limits);
        let mut decoder = reader.into_decoder()?;
        let (width, height) = decoder.dimensions();
        if u64::from(width) * u64::from(height) > self.max_pixels {
            return Err(format!("the image is {width}x{height}, more than {} pixels", self.max_pixels).into());
        }
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        let ((width, height), (min_width, min_height)) = ((image.width(), image.height()), self.min_size);
        if width < min_width || height < min_height {
            return Err(
                format!("the image is {width}x{height}, smaller than {min_width}x{min_height}").into()
            );
        }
        let image = DynamicImage::from(on_white(image));
        let shrink = |(name, most_wide, most_high): &(String, u32, u32)| {
            Ok((name.clone(), jpeg(&image.thumbnail(width.min(*most_wide), height.min(*most_high)))?))
        };
        Ok(Converted {
            full: (!is_jpeg || orientation != Orientation::NoTransforms).then(|| jpeg(&image)).transpose()?,
            thumbnails: self.thumbnails.iter().map(shrink).collect::<Fallible<_>>()?,
        })
    }
}

/// JPEG has no transparency.
fn on_white(image: DynamicImage) -> RgbImage {
    if !image.has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0;
        [red, green, blue].map(|value| 255 - (u16::from(255 - value) * u16::from(alpha) / 255) as u8).into()
    })
}

fn jpeg(image: &DynamicImage) -> Fallible<Vec<u8>> {
    let mut bytes = Vec::new();
    image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
    Ok(bytes)
}
